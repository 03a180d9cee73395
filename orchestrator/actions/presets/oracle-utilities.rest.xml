<?xml version="1.0" encoding="UTF-8"?>
<!-- Oracle Utilities batch. A job that has ended (ED) may have failed: only the run status 40 is success.
     Codes may be padded with spaces. -->
<Preset>
  <setting name="batchControl">the batch code.</setting>
  <setting name="threadCount" default="">by default the batch control's own.</setting>
  <setting name="jobStatus" default='"F1-GetBatchJobDetails".jobStatus
      || not_null(F1SubmitJob.jobDetails, jobDetails, @).batchJobStatus || jobStatus'>
    JMESPath to the job status in a poll's reply.
  </setting>
  <setting name="runStatus" default='not_null("F1-GetBatchJobDetails", F1SubmitJob.jobDetails, jobDetails, @).runStatus'>
    JMESPath to the run status in a poll's reply.
  </setting>
  <parameter_list into="F1SubmitJob/jobDetails/batchJobExtraParameter"
      name_field="batchParameterName" value_field="batchParameterValue"/>
  <rest>
    <url>${base}/rest/apis/common/batch/batchJobSubmission/</url>
    <parameters>
      <parameter><name>F1SubmitJob/jobDetails/batchControl</name><value>${batchControl}</value></parameter>
      <parameter if="threadCount">
        <name>F1SubmitJob/jobDetails/threadCount</name><value>${threadCount}</value><as>integer</as>
      </parameter>
    </parameters>
    <job_id>not_null(F1SubmitJob.jobDetails, jobDetails).batchJobId</job_id>
    <track>
      <url>${base}/rest/apis/common/batch/batchJobSubmission/{job_id}</url>
      <succeeded>contains(to_string(${jobStatus}), 'ED') &amp;&amp; contains(to_string(${runStatus}), '40')</succeeded>
      <failed>
        contains(to_string(${jobStatus}), 'CA')
        || contains(to_string(${jobStatus}), 'ED')
        &amp;&amp; (contains(to_string(${runStatus}), '30') || contains(to_string(${runStatus}), '50'))
      </failed>
      <progress>join(', run status ', [${jobStatus}, ${runStatus}][?@].to_string(@))</progress>
    </track>
  </rest>
</Preset>
